"""Shapley's shares of a game whose players are a row's views."""

from collections.abc import Callable
from math import comb

import numpy as np

from viewfuse.batch import Array

Game = Callable[[Array], Array]
"""From coalitions × players, as a mask, to the worth of each. The empty coalition is worth 0."""

MOST_COALITIONS = 1024
"""All the subsets of ten views."""


def shapley_shares(game: Game, players: int) -> Array:
    """What each player adds to those before it, on average over their orders.

    The shares add up to the worth of all the players, whether they are exact or sampled.
    """
    return (_exact if 2**players <= MOST_COALITIONS else _sampled)(game, players)


def most_coalitions(players: int) -> int:
    """How many coalitions `shapley_shares` asks the game about, at most."""
    return min(1 << players, max(MOST_COALITIONS, 2 * players))


def _exact(game: Game, players: int) -> Array:
    """φᵢ = Σ_{S ∌ i} (v(S ∪ {i}) − v(S)) / (n · C(n − 1, |S|)), for n players and the game v."""
    codes, bits = np.arange(2**players), 1 << np.arange(players)
    members = (codes[:, None] & bits) > 0
    worth = np.concatenate([[0.0], game(members[1:])])
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    gains = worth[codes[:, None] | bits] - worth[:, None]
    return weights[members[:-1].sum(axis=1)] @ gains[:-1]


def _sampled(game: Game, players: int) -> Array:
    """Each random order is also taken backwards, which is exact where only pairs interact."""
    pairs = max(1, MOST_COALITIONS // (2 * players))
    # The seed is fixed, so that a row always gets the same shares.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    turns = np.concatenate([turns, players - 1 - turns])
    members = turns[:, None, :] <= np.arange(players)[:, None]
    worth = game(members.reshape(-1, players)).reshape(turns.shape)
    gains = np.diff(worth, axis=1, prepend=0.0)
    return np.take_along_axis(gains, turns, axis=1).mean(axis=0)
