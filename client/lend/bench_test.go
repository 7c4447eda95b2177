package lend

import "testing"

func BenchmarkLendAndReturn(b *testing.B) {
	m := &manager{nodeSize: units(10_000, 10_000)}
	lender, err := newLender(Config{Floor: units(1000, 1000)}, m.open)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	b.SetParallelism(32)
	b.RunParallel(func(pb *testing.PB) {
		for ctx := b.Context(); pb.Next(); {
			loan, err := lender.Borrow(ctx, on("a", units(1, 1)))
			if err != nil {
				b.Error(err)
			}
			loan.Return()
		}
	})
	if err := lender.Close(b.Context()); err != nil {
		b.Error(err)
	}
}
