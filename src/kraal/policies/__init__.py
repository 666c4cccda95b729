"""A trained policy: acting, evaluating, recording and exporting."""
