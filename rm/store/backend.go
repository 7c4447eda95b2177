package store

// Backend is where records are kept. Whoever opens one has checked its format, and started a new epoch in it.
type Backend interface {
	// Epoch is higher at every opening.
	Epoch() uint64
	// Each visits a table's records as they were at the opening, or later.
	Each(table Table, visit func(key string, value []byte) error) error
	// Commit makes changes durable. If it is cut short, those that were made are the first few.
	// It fails once a later epoch has begun.
	Commit([]Change) error
	Close() error
	// String names it in messages.
	String() string
}

// Change is a put, or with a nil Value a deletion.
type Change struct {
	Table Table
	Key   string
	Value []byte
}
