import csv
import io
import random

import pytest

from agentnb.sandbox.local.redraws import collapsed


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("a\r\nb\r\n", "a\r\nb\r\n"),
        ("name,mass\rAda,1\rAda,2\r", "name,mass\nAda,1\nAda,2"),
        ("1\t2\r3\t4\r\rend\n", "1\t2\n3\t4\nend\n"),
        ("start\n\r 10%\r 50%\r100%\ndone\n", "start\n100%\ndone\n"),
        ("\r[=>   ] a.txt\r[====>] b.txt\n", "[====>] b.txt\n"),
        ("Reading\r\x1b[KWriting\r\x1b[2KDone\n", "Done\n"),
        ("a: wait\nb: wait\n\x1b[2A\x1b[2Ka: ok\n\x1b[2Kb: ok\n", "a: ok\nb: ok\n"),
        ("a\nb\n\x1b[2F\x1b[Jc\n", "c\n"),
        ("working |\b/\b-\bok\n", "working ok\n"),
        ("\r5%\rError: no space\n", "5%\nError: no space\n"),
        ("\x1b[999999999999A\x1b[999999999999Ba", "a"),
    ],
)
def test_what_is_left(printed, kept):
    assert collapsed(printed) == kept


def test_lines_that_could_be_data_are_counted():
    last, note = collapsed("".join(f"step {n} of 1,000\r" for n in range(1, 1001))).splitlines()
    assert last == "step 1000 of 1,000" and note.startswith("[999 lines left out: each ended in a carriage return")


@pytest.mark.parametrize("seed", range(40))
def test_a_printed_file_loses_no_line_silently(seed):
    choose = random.Random(seed).choice
    cells = [choose([["12", "345", "6.5"], ["Ada", "Bo"], ["5%", "10%"], ["1/2/2020"], ["####"]]) for _ in range(3)]
    rows = [[choose(values) for values in cells[: choose([1, 3])]] for _ in range(30)]
    csv.writer(file := io.StringIO(), delimiter=choose(",;\t"), lineterminator=choose(["\r", "\r\n"])).writerows(rows)
    lines = collapsed(file.getvalue()).splitlines()
    left_out = int(lines.pop()[1:].split()[0]) if lines[-1].startswith("[") else 0
    assert len(lines) + left_out == len(rows)
    assert [line for line in file.getvalue().splitlines() if len(line.split(",")) == 3 and line not in lines] == []
