package nodelink

// Protocol is what this version's nodes say in their Hello. Nodes that say nothing
// know neither Reshape nor Worker, and have no local socket.
const Protocol = 1
