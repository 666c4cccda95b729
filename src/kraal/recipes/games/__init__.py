"""Games and teams with several policies, for PPO and IMPALA: actors, opponents and self-play."""
