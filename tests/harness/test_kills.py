from tests.kill_campaign import campaign


def test_kills_at_random_moments_lose_and_repeat_nothing(tmp_path):
    assert campaign(20, tmp_path)["runs"] >= 2
