//go:build linux

package footprint

import (
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

func residentFileBytes(t *testing.T) uint64 {
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	status, err := self.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	// A program on tmpfs, as /tmp often is, counts as shared memory.
	return status.RssFile + status.RssShmem
}

// sumOfProgram reads every page that releaseProgram would unmap.
func sumOfProgram(t *testing.T) (sum uint32, size int64) {
	mappings, err := programMappings()
	if err != nil {
		t.Fatal(err)
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	digest := crc32.NewIEEE()
	for _, m := range mappings {
		read, err := io.Copy(digest, io.NewSectionReader(memory, int64(m.start), int64(m.end-m.start)))
		if err != nil {
			t.Fatal(err)
		}
		size += read
	}
	return digest.Sum32(), size
}

func TestAReleasedProgramIsLessResidentAndReadsTheSame(t *testing.T) {
	sum, size := sumOfProgram(t)
	before := residentFileBytes(t)
	if err := releaseProgram(); err != nil {
		t.Fatal(err)
	}
	if after := residentFileBytes(t); after >= before {
		t.Errorf("resident bytes of files went from %d to %d, in a program of %d", before, after, size)
	}
	if again, _ := sumOfProgram(t); again != sum || size == 0 {
		t.Errorf("the checksum of the program's %d bytes went from %x to %x", size, sum, again)
	}
}

func TestOnlyTheProgramsUnchangedMappingsAreChosen(t *testing.T) {
	const smaps = `00001000-00002000 r-xp 00000000 fe:00 7   /a dir/sluice (deleted)
Anonymous:             0 kB
Swap:                  0 kB
VmFlags: rd ex mr mw me
00002000-00003000 r--p 00001000 fe:00 7   /a dir/sluice (deleted)
Anonymous:             0 kB
00003000-00004000 r--p 00002000 fe:00 7   /relocated
Anonymous:             4 kB
00004000-00005000 r--p 00003000 fe:00 7   /relocated and swapped out
Anonymous:             0 kB
Swap:                  4 kB
00005000-00006000 rw-p 00004000 fe:00 7   /writable
Anonymous:             0 kB
00006000-00007000 r--p 00000000 fe:01 7   /on another device
00007000-00008000 r--s 00000000 fe:00 8   /another file
00008000-00009000 r-xp 00000000 00:00 0
`
	for address, want := range map[uintptr][]uintptr{0x1800: {0x1000, 0x2000}, 0x8800: nil, 0xf000: nil} {
		chosen, err := unchangedMappings(strings.NewReader(smaps), address)
		var starts []uintptr
		for _, m := range chosen {
			starts = append(starts, m.start)
		}
		if err != nil || !slices.Equal(starts, want) {
			t.Errorf("for code at %x, the mappings at %x were chosen, not %x: %v", address, starts, want, err)
		}
	}
}
