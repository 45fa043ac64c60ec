import numpy as np
import pytest

from viewfuse.explain.shapley import most_coalitions, shapley_shares


def game_of(players):
    """Each dividend is split equally among the players that earn it together (Harsanyi)."""
    random = np.random.default_rng(players)
    teams = [random.permutation(players)[: random.integers(1, 5)] for _ in range(3 * players)]
    dividends, shares, asked = random.normal(size=len(teams)), np.zeros(players), []
    for team, dividend in zip(teams, dividends, strict=True):
        shares[team] += dividend / len(team)

    def game(members):
        asked.append(len(members))
        return dividends @ [members[:, team].all(axis=1) for team in teams]

    return game, shares, asked


@pytest.mark.parametrize("players", [1, 2, 5, 10])
def test_few_players_get_exact_shares(players):
    game, expected, asked = game_of(players)
    assert shapley_shares(game, players) == pytest.approx(expected, abs=1e-9)
    assert sum(asked) <= most_coalitions(players)


@pytest.mark.parametrize("players", [11, 30])
def test_many_players_get_close_shares_that_still_add_up(players):
    game, expected, asked = game_of(players)
    found = shapley_shares(game, players)
    assert sum(asked) <= most_coalitions(players)
    assert found.sum() == pytest.approx(expected.sum())
    assert np.linalg.norm(found - expected) < 0.2 * np.linalg.norm(expected)
    assert (found == shapley_shares(game, players)).all()
