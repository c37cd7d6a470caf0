"""What the commands cost, beside verifying alone and rclone. docs/performance.md describes the method."""
