//! Tables and properties of the schedule.
