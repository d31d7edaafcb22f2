"""Everything that is kept on disk: trials, the table and its releases, jobs and workloads. Nothing here knows an op."""
