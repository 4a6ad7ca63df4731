from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_tfm.runtime.batched import Batched
from keras_tfm.runtime.kit import Kit
from keras_tfm.text import tries


@pytest.mark.parametrize("is_small", [False, True])
@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 9, 700, 3000]), max_size=90),
    beam_size=st.sampled_from([1, 4, 64]),
)
def test_each_sentence_is_in_one_batch_of_a_bounded_size(is_small, lengths, beam_size):
    interpreters = SimpleNamespace(signatures=["generate_one"] * is_small, workers=2)
    batches = list(Batched(interpreters, SimpleNamespace(beam_size=beam_size))._batches(lengths))
    assert sorted(row for x in batches for row in x) == [n for n, x in enumerate(lengths) if x]
    for sizes in ([lengths[row] for row in batch] for batch in batches):
        assert sizes[0] == max(sizes) and (len(sizes) == 1 or len(sizes) * sizes[0] <= 2048)
        assert len(set(sizes)) == 1 or not is_small


def test_a_tokenizer_is_put_together_as_it_was(tokenizer, en_de):
    for proto in (tokenizer.proto, en_de.tokenizer.proto):
        before, after = (
            tries.parse(proto),
            tries.parse(tries.put_together(tries.taken_apart(proto))),
        )
        assert after.normalizer_spec == before.normalizer_spec
        assert [(p.piece, p.score, p.type) for p in after.pieces] == [
            (p.piece, p.score, p.type) for p in before.pieces
        ]


def test_a_kit_points_into_its_graph_and_notices_when_that_changes(tokenizer):
    settings = {"prefix_ids": [7], "max_source_length": 9, "beam_size": 1, "pad_id": 0, "end_id": 3}
    kit = Kit(reader=tokenizer, writer=tokenizer, rules=None, **settings)
    graph = b"TFL3" + tries.taken_apart(tokenizer.proto)["units"]
    content = kit.attached_to(graph)
    assert len(content) - len(graph) < len(kit.attached_to(b"TFL3")) - 20_000
    assert Kit.found_in(content).reader.encode(["Cafe\u0301"]) == tokenizer.encode(["Café"])
    assert Kit.found_in(graph) is None and Kit.found_in(b"moved" + content) is None
