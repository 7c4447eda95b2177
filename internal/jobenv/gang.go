package jobenv

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice-scheduler/sluice/internal/resource"
)

// maxPeersBytes keeps SLUICE_PEERS below the 128 KiB that Linux allows one variable. docs/reference/limits.md states it.
const maxPeersBytes = 120 << 10

// rankNames are those that PyTorch's torchrun sets, and that its "env://" rendezvous and most training code read.
var rankNames = [...]string{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}

// GangSize adds to the size of a gang's leases the port on which they meet. Only the first copy's is used, but an ask
// has one size for all its leases.
func GangSize(size resource.Vector) resource.Vector { return size.Add(resource.Of(resource.Ports, 1)) }

// A Member is the lease of one copy of a gang.
type Member struct {
	// Node is the id of its node, and Address the name or number by which other hosts reach that.
	Node, Address string
	// The last of its Ports is the one that GangSize added.
	Ports   []uint32
	Devices []string
}

// AddressOf returns the host in the URL of a node, which on Kubernetes is its pod's address.
func AddressOf(nodeURL string) string {
	parsed, err := url.Parse(nodeURL)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// Gang is where the copies of one try of a gang are.
type Gang struct {
	members []Member
	// peers is empty if it would be too long.
	peers string
	// localRanks has each copy's place among those on its node, and onNode their number by node.
	localRanks []int
	onNode     map[string]int
}

// NewGang takes the members in order of index.
func NewGang(members []Member) *Gang {
	g := &Gang{members: members, localRanks: make([]int, len(members)), onNode: map[string]int{}}
	addresses := make([]string, len(members))
	for i, member := range members {
		addresses[i] = member.Address
		g.localRanks[i] = g.onNode[member.Node]
		g.onNode[member.Node]++
	}
	if peers := strings.Join(addresses, ","); len(peers) <= maxPeersBytes {
		g.peers = peersName + "=" + peers
	}
	return g
}

func (g *Gang) env(index int) []string {
	self, first := g.members[index], g.members[0]
	localRank, localSize := g.localRanks[index], g.onNode[self.Node]
	if len(self.Devices) > 0 {
		// Training code takes LOCAL_RANK for the number of its GPU, and a lease sees only its own, numbered from zero.
		localRank, localSize = 0, 1
	}
	port := ""
	if len(first.Ports) > 0 {
		port = strconv.Itoa(int(first.Ports[len(first.Ports)-1]))
	}
	values := [len(rankNames)]string{
		strconv.Itoa(index), strconv.Itoa(len(g.members)), strconv.Itoa(localRank), strconv.Itoa(localSize), first.Address, port,
	}
	env := make([]string, 0, len(values)+1)
	for i, value := range values {
		env = append(env, rankNames[i]+"="+value)
	}
	if g.peers != "" {
		env = append(env, g.peers)
	}
	return env
}
