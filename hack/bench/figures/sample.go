// Package figures turns measurements into the tables of docs/performance.md.
package figures

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// Percentile returns the least value that p percent of a sample don't exceed.
func Percentile[T cmp.Ordered](sample []T, p float64) T {
	rank := int(math.Ceil(p * float64(len(sample)) / 100))
	return slices.Sorted(slices.Values(sample))[max(rank, 1)-1]
}

// Median is the 50th percentile.
func Median[T cmp.Ordered](sample []T) T { return Percentile(sample, 50) }

// Ratio divides two measurements.
func Ratio[T ~int | ~int64 | ~float64](a, b T) float64 { return float64(a) / float64(b) }

// MedianRatio divides two samples round by round, since rounds that ran back to
// back had the same machine, and returns the median.
func MedianRatio(a, b []float64) float64 {
	ratios := make([]float64, len(a))
	for round := range ratios {
		ratios[round] = a[round] / b[round]
	}
	return Median(ratios)
}

// Millis formats a duration in milliseconds.
func Millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// Seconds formats a duration in seconds.
func Seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// Bytes is a size.
type Bytes int64

// MiB returns the size in mebibytes.
func (b Bytes) MiB() float64 { return float64(b) / (1 << 20) }

func (b Bytes) String() string {
	if b < 1<<20 {
		return fmt.Sprintf("%d KiB", b>>10)
	}
	return fmt.Sprintf("%.1f MiB", b.MiB())
}

// Count formats a whole number with separators.
func Count(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}
