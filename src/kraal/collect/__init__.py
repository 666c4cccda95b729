"""How experience arrives: the actor pool, a stream of unrolls, and environments in lockstep."""
