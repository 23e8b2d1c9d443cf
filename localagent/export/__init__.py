"""Sends timings and scores to OpenTelemetry and MLflow. Nothing here is imported unless a setting asks."""
