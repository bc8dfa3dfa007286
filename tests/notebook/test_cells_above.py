"""`--cells` in a real kernel. IPython 9 keeps the outputs itself, and on 8 we do: the model must see the same."""

import IPython

from tests.helpers import blocks


def test_the_model_sees_what_cells_printed_returned_and_raised(api, start_kernel):
    kernel = start_kernel(load=False)
    kernel.run("print('ear' + 'ly')")
    kernel.run("%load_ext agentnb")
    kernel.run("import sys; print('out', flush=True); print('err', file=sys.stderr); 6 * 7")
    kernel.attempt("print('so far'); {}['miss' + 'ing']")
    kernel.attempt("1 +")
    kernel.run("%%capture\nprint('cap' + 'tured')")
    kernel.run("from PIL import Image; display(Image.new('RGB', (9, 9)))")
    api.script("Seen.")
    view = kernel.run("%%agent --cells 6\nWhat happened?")

    outputs = [part.partition("</output>")[0].strip() for part in sent_text(api).split("<output>")[1:]]
    early, plain, failed, unparsed, _, drawn = outputs
    assert "captured" not in drawn and len(blocks(api.requests[-1]["messages"], "image")) == 1
    assert plain.split() == ["out", "err", "42"]
    assert failed.startswith("so far") and failed.count("KeyError: 'missing'") == 1
    assert "SyntaxError" in unparsed
    if IPython.version_info >= (9, 1):
        assert early == "early"
    else:
        assert "not kept" in early and "before %load_ext" in view.text


def sent_text(api):
    return "\n".join(block.get("text", "") for block in api.requests[-1]["messages"][0]["content"])
