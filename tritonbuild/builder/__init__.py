"""From a source to a published model: export, prove, stage, swap into place."""
