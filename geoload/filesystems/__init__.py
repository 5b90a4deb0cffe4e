"""Access to local, HTTP and S3 files, with one retry policy. Secrets in URLs reach only their server."""
