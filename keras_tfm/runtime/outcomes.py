"""What an export and an exported file report. Reading it takes no Keras."""

WHOLE, CUT, TOO_LONG, MOVED, UNREAD = range(5)  # the values of `status`
BY_GRAVITY = WHOLE, MOVED, UNREAD, CUT, TOO_LONG  # A text has the last of those that it earns.
ONE_ROW = "generate_one"  # the signature for one source without padding


class ExportError(RuntimeError):
    """The model could not be converted, or the result does not behave like it.

    >>> def ship(translator):
    ...     try:
    ...         translator.export("m.tflite", quantize="int8")
    ...     except tfm.ExportError:  # int8 was too coarse for this model
    ...         translator.export("m.tflite", quantize="float16")
    """
