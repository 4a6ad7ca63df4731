import numpy as np
import pytest
from keras import ops

import keras_tfm as tfm
from tests.helpers import BACKEND, array, close, gradients, jiggle, normal

pytestmark = [pytest.mark.portable, pytest.mark.skipif(BACKEND != "torch", reason="needs torch")]


def torch_weights(block):
    def pair(name, weight, bias):
        return {f"{name}weight": weight.T, f"{name}bias": bias}

    weights = pair("linear1.", *block.feed_forward.intermediate_dense.get_weights())
    weights |= pair("linear2.", *block.feed_forward.output_dense.get_weights())
    attentions = [layer for layer in block.sublayers if isinstance(layer, tfm.MultiHeadAttention)]
    for name, attention in zip(("self_attn", "multihead_attn"), attentions, strict=False):
        *inward, outward = (dense.get_weights() for dense in attention.sublayers[1:])
        weights |= pair(
            f"{name}.in_proj_", *(np.concatenate(x, -1) for x in zip(*inward, strict=True))
        )
        weights |= pair(f"{name}.out_proj.", *outward)
    residuals = ["self", *["cross"] * (len(attentions) - 1), "feed_forward"]
    for number, name in enumerate(residuals, 1):
        weights |= pair(f"norm{number}.", *getattr(block, f"{name}_residual").norm.get_weights())
    return {name: ops.convert_to_tensor(weight) for name, weight in weights.items()}


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("kind", ["Encoder", "Decoder"])
def test_outputs_and_gradients_match_torch(kind, pre_norm):
    import torch

    real = torch.tensor([[True] * 4, [True, True, False, False]])
    block = getattr(tfm, f"Transformer{kind}Block")(num_heads=2, normalize_first=pre_norm)
    peer = getattr(torch.nn, f"Transformer{kind}Layer")(
        8, 2, 32, 0.0, batch_first=True, norm_first=pre_norm
    )
    inputs, own, other = [normal(2, 4, 8)], {"padding_mask": real}, {"src_key_padding_mask": ~real}
    if kind == "Decoder":
        inputs, own = [*inputs, normal(2, 4, 8)], {"encoder_padding_mask": real}
        other = {"memory_key_padding_mask": ~real, "tgt_mask": torch.ones(4, 4, dtype=bool).triu(1)}
    block(*inputs)
    peer.load_state_dict(torch_weights(jiggle(block)))

    functions = (lambda *x: block(*x, **own)[real], lambda *x: peer(*x, **other)[real])
    close(*(f(*map(torch.tensor, inputs)) for f in functions))
    direction = torch.tensor(normal(6, 8))
    close(*(gradients(lambda *x, f=f: (f(*x) * direction).sum(), *inputs) for f in functions))
    for f in functions:
        (f(*map(torch.tensor, inputs)) * direction).sum().backward()
    close(
        block.self_attention.query_dense.kernel.value.grad,
        array(peer.self_attn.in_proj_weight.grad)[:8].T,
    )
