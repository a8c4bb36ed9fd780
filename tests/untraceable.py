"""A TensorFlow module that runs only in eager mode. It has its own file because the served model imports it."""

import numpy as np
import tensorflow as tf


class Eager(tf.Module):
    def __call__(self, x):
        return tf.constant(np.sort(x.numpy(), axis=1))
