package standalone

import "testing"

func TestDefaultPortsAreNotThoseOfOutgoingConnections(t *testing.T) {
	first, last, err := ephemeralPorts()
	check(t, err)
	if first < 2*lowestPort {
		t.Skipf("ephemeral ports begin at %d on this machine, which leaves too few others", first)
	}
	var finder portFinder
	defer finder.release()
	ranges, err := finder.find(4 * defaultPortCount)
	check(t, err)
	equal(t, "ports", int(ranges.Size()), 4*defaultPortCount)
	for _, span := range ranges {
		if int(span.End) >= first && int(span.Begin) <= last {
			t.Errorf("the ports %v are among the ephemeral %d-%d", span, first, last)
		}
	}
}

func TestAPortInUseIsNotOffered(t *testing.T) {
	listener, port, err := listenOnLoopback()
	check(t, err)
	defer listener.Close()
	finder := portFinder{untried: []int{port}}
	defer finder.release()
	if ranges, err := finder.find(1); err == nil {
		t.Errorf("got %v", ranges)
	}
}
