package rm

// Guards is the operator's choices on what callers may cost, and on the record of what they do.
type Guards struct {
	// AuditFile gets a line for each changing call. Empty means none.
	AuditFile string
	// CallRate is how many calls a second one user may make. Zero means the default.
	CallRate int
	// DiskLimitMiB is as in nodelink.Bootstrap.
	DiskLimitMiB int64
}
