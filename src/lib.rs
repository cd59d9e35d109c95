//! A buffer manager that spills to SSD and HDD tiers through io_uring.
