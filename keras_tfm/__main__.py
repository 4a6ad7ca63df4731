import sys

from keras_tfm.cli import main

sys.exit(main())
