"""Supervisors on a cluster: their Jobs, the CronJobs that repeat them, and the TrainingJobs that ask for them."""
