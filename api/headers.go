// Package api has the messages and services of Sluice, generated from the .proto files beside it.
package api

// Headers that make a call safe to repeat.
const (
	// KeyHeader is the same in every try of one request. IssueToken and Delegate then give the same answer again.
	KeyHeader = "Idempotency-Key"
	// RepeatHeader is "true" if an earlier try may have arrived. What a call would end or delete may then be gone already.
	RepeatHeader = "Sluice-Repeat"
)
