"""A TensorFlow module that only runs eagerly. A served model imports this file."""

import numpy as np
import tensorflow as tf


class Eager(tf.Module):
    def __call__(self, x):
        return tf.constant(np.sort(x.numpy(), axis=1))
