package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-scheduler/sluice/bench/internal/burst"
)

func burstRate(_ context.Context, s *shared) ([]row, error) {
	baseline, err := s.yunikornRate()
	if err != nil {
		return nil, err
	}
	times, err := medians(21, timeBurst)
	if err != nil {
		return nil, err
	}
	return []row{rateRow("scheduler, 10,000 asks on 5,000 nodes", burst.Asks/times[0].Seconds(), "YuniKorn", baseline, 150)}, nil
}

func churnRate(_ context.Context, s *shared) ([]row, error) {
	baseline, err := s.yunikornRate()
	if err != nil {
		return nil, err
	}
	result, err := s.steadyChurn()
	if err != nil {
		return nil, err
	}
	return []row{rateRow(result.describe("steady churn"), result.rate(), "YuniKorn, 10,000 asks", baseline, 60)}, nil
}

func backlogRate(ctx context.Context, _ *shared) ([]row, error) {
	result, err := timeSaturatedChurn(ctx, churnScale)
	if err != nil {
		return nil, err
	}
	return []row{{what: result.describe("saturated"), sluice: perSecond(result.rate())}}, nil
}

func (r churnResult) describe(workload string) string {
	return fmt.Sprintf("scheduler, %s: %.0f%% full, %.0f waiting", workload, 100*r.fullness, r.waiting)
}

// costOfTenTimes runs steady churn with a tenth of one of its figures, and with ten times that figure.
func costOfTenTimes(what string, figure func(*scale) *int) measurer {
	const limit = 2
	return func(ctx context.Context, s *shared) ([]row, error) {
		small, large := churnScale, churnScale
		*figure(&small) /= 10
		*figure(&large) *= 10
		low, err := timeSteadyChurn(ctx, small)
		if err != nil {
			return nil, err
		}
		middle, err := s.steadyChurn()
		if err != nil {
			return nil, err
		}
		high, err := timeSteadyChurn(ctx, large)
		if err != nil {
			return nil, err
		}
		micros := func(r churnResult) float64 { return float64(r.perGrant) / float64(time.Microsecond) }
		first, second := micros(middle)/micros(low), micros(high)/micros(middle)
		return []row{{
			fmt.Sprintf("cost per grant, %d to %d to %d %s", *figure(&small), *figure(&churnScale), *figure(&large), what),
			fmt.Sprintf("%.1f, %.1f, %.1f µs", micros(low), micros(middle), micros(high)), "",
			fmt.Sprintf("%.2fx, %.2fx", first, second), verdict(fmt.Sprintf("each at most %dx", limit), max(first, second) <= limit),
		}}, nil
	}
}
