"""A Vision Transformer with patches and a class token, exported to TFLite.

The data is scikit-learn's 8x8 handwritten digits. It needs the TensorFlow backend.
"""

import argparse

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from keras import ops
from sklearn.datasets import load_digits

import keras_tfm as tfm

WIDTH = 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--out", default="digits.tflite")
args = parser.parse_args()
keras.utils.set_random_seed(0)

digits = load_digits()
images, labels = (digits.images[..., None] / 16).astype("float32"), digits.target
test, train = np.split(np.random.permutation(len(images)), [len(images) // 5])

image = keras.Input((8, 8, 1), name="image")
patches = keras.layers.Reshape((16, WIDTH))(keras.layers.Conv2D(WIDTH, 2, strides=2)(image))
class_token = keras.layers.Embedding(1, WIDTH)(ops.zeros_like(patches[:, :1, 0], "int32"))
x = tfm.SinusoidalPositionEmbedding()(ops.concatenate([class_token, patches], axis=1))
for _ in range(2):
    x = tfm.TransformerEncoderBlock(num_heads=4, dropout=0.1, normalize_first=True)(x)
model = keras.Model(
    image, keras.layers.Dense(10, "softmax")(keras.layers.LayerNormalization()(x[:, 0]))
)
model.compile(
    keras.optimizers.Adam(tfm.WarmupSchedule(3e-3, 100)), "sparse_categorical_crossentropy"
)
model.fit(images[train], labels[train], epochs=args.epochs, verbose=0)

model.export(args.out, format="litert", verbose=False)
run = Interpreter(args.out).get_signature_runner()
(shares,) = run(**dict.fromkeys(run.get_input_details(), images[test])).values()
accuracy, baseline = (
    np.mean(shares.argmax(1) == labels[test]),
    np.mean(np.bincount(labels[train]).argmax() == labels[test]),
)
print(
    f"Held-out accuracy {accuracy:.1%} from {args.out}; the commonest digit gives {baseline:.1%}."
)
