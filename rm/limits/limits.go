// Package limits says what users may ask of the manager, and checks their requests. docs/reference/limits.md states these figures.
package limits

import "time"

// The most of each thing, and the defaults that go with some.
const (
	LeasesPerAsk    = 1_000_000
	LeasesPerCall   = 10_000
	LeasesPerMerge  = 100_000
	Gang            = 100_000
	AppsPerUser     = 20_000
	AsksPerApp      = 100_000
	Copies          = 100_000
	Retries         = 100
	JobFilesBytes   = 1 << 20
	JobCommandBytes = 1 << 20
	StoredJobBytes  = 1 << 30
	NameBytes       = 256
	QueueBytes      = 4 << 10
	ReasonBytes     = 1 << 10
	SearchBytes     = 256
	Selectors       = 64
	SelectorValues  = 10_000
	Delegations     = 16
	PoolsPerUser    = 100
	Workers         = 10_000
	Instances       = 50_000

	TTL                  = 365 * 24 * time.Hour
	DefaultTTL           = 10 * time.Minute
	DefaultDelegationTTL = time.Hour
	PlacementWait        = time.Hour
	DefaultPlacementWait = 2 * time.Second
	PageSize             = 10_000
	DefaultPageSize      = 1000
)
