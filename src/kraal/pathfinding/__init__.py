"""Learning multi-agent path finding: its networks, its policy, Ape-X, and `kraal eval`'s report.

The environment is `kraal.envs.pathfinding`. Nothing is imported here, so that the replay actor
loads neither PyTorch nor the learner.
"""
