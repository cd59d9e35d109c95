//! External sort and window operators over Arrow batches.
