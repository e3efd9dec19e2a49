//! Sends, reports and the verdict on a delivery.
