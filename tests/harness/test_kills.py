from tests.kill_campaign import housekeeping, imports, migrations, recordings, runs, state


def test_kills_at_random_moments_lose_and_repeat_nothing(tmp_path):
    assert runs.campaign(20, tmp_path)["runs"] >= 2


def test_two_processes_that_are_killed_by_turns_keep_their_events_and_their_state(tmp_path):
    assert state.campaign(8, tmp_path)["appends to the tail alone"] > 20


def test_a_killed_recording_replays_what_it_had_stored(tmp_path):
    assert recordings.campaign(4, tmp_path)["acknowledged events"] > 4


def test_a_killed_import_leaves_whole_sessions_and_a_second_adds_only_the_rest(tmp_path):
    assert imports.campaign(4, tmp_path)["inside an import"] == 4


def test_a_killed_migration_leaves_one_format_or_the_other_with_the_events_in_the_tail(tmp_path):
    assert migrations.campaign(6, tmp_path)["inside opening an older log"] == 6


def test_a_killed_forget_or_gc_harms_no_other_session(tmp_path):
    assert housekeeping.campaign(4, tmp_path)["inside forget"] >= 1
