"""Playing a policy as its user would."""


def play(policy, env, episodes=20, masks=False):
    """Return the mean score of `policy.act` on the environment as its user has it."""
    total = 0.0
    for seed in range(episodes):
        (obs, info), reward, over = env.reset(seed=seed), 0.0, False
        policy.reset()
        while not over:
            mask = env.action_masks() if masks else None
            action = policy.act(obs, info, reward, action_mask=mask)
            obs, reward, terminated, truncated, info = env.step(action)
            total, over = total + reward, terminated or truncated
    return total / episodes
