package rm

import "context"

// Sandboxes reads what nodes have left on their agents. Its calls wait, and are not made on the loop.
type Sandboxes interface {
	// ReadFile returns part of a file in a node's sandbox, and the file's size.
	ReadFile(ctx context.Context, agent, node, path string, offset, length int64) (data []byte, size int64, err error)
}

// ReadSandboxesWith comes before the manager serves.
func (m *Manager) ReadSandboxesWith(sandboxes Sandboxes) { m.sandboxes = sandboxes }
