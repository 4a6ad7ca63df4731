"""How the layers' weights are split between devices in model-parallel training."""

import keras


def layout_map(
    mesh: keras.distribution.DeviceMesh, model_axis: str = "model"
) -> keras.distribution.LayoutMap:
    """Shards heads, feed-forward units and the vocabulary, for `keras.distribution.ModelParallel`.

    The size of `model_axis` must divide each of the three. Projections into a sublayer are
    split by column and those out of it by row, so each sublayer needs one all-reduce.

    >>> mesh = keras.distribution.DeviceMesh((1, 2), ("batch", "model"), ["cpu:0", "cpu:1"])
    >>> tfm.layout_map(mesh)["encoder_0/self_attention/query_dense/kernel"].axes
    (None, 'model')
    """
    inward = "(query|key|value|intermediate|gate)_dense"
    layouts = keras.distribution.LayoutMap(mesh)
    layouts[f".*/{inward}/kernel"] = (None, model_axis)
    layouts[f".*/{inward}/bias"] = (model_axis,)
    layouts[".*/output_dense/kernel"] = (model_axis, None)
    layouts[".*/table/embeddings"] = (model_axis, None)
    layouts[".*/table/reverse_embeddings"] = (None, model_axis)
    return layouts
