package nodelink

import "time"

// Protocol is what this version's nodes say in their Hello. Nodes that say nothing
// know neither Reshape nor Worker, and have no local socket.
const Protocol = 2

// PassedSince is the first Protocol that knows Orders.Passed.
const PassedSince = 2

// HurryLasts is how long after a Report's hurry the manager holds no order.
const HurryLasts = 10 * time.Second
