"""Planning batches and reading them into NumPy arrays.

A `SampleReader` holds one `FieldReader` for each sample key. From a `BatchRequest` it creates a `BatchPlan`, whose
rows any thread can read. This package does not import torch.
"""
