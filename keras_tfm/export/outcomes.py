"""What an export and an exported file report. Reading it takes no Keras."""

WHOLE, CUT, TOO_LONG = range(3)  # the values of `status`


class ExportError(RuntimeError):
    """The model could not be converted, or the result does not behave like it.

    >>> issubclass(tfm.ExportError, RuntimeError)
    True
    """
