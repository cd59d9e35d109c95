//! An executor-wide IO scheduler on io_uring.
