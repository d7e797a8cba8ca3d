package figures

import (
	"math"
	"testing"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var sample []int
	for n := 200; n > 0; n-- {
		sample = append(sample, n)
	}
	for p, want := range map[float64]int{0: 1, 50: 100, 99: 198, 100: 200} {
		if got := Percentile(sample, p); got != want {
			t.Errorf("percentile %g is %d, want %d", p, got, want)
		}
	}
}

func TestAMissIsNeverShownAsMet(t *testing.T) {
	for target, want := range map[Target]string{
		{Value: 2, Bound: 2}:                     "met",
		{Value: 2.001, Bound: 2}:                 "**missed by 1%**",
		{Value: 1, Bound: 0}:                     "**missed**",
		{Value: 0.5, Bound: 0.5, AtLeast: true}:  "met",
		{Value: 0.25, Bound: 0.5, AtLeast: true}: "**missed by 50%**",
		{Value: math.NaN(), Bound: 1}:            "**missed by NaN%**",
	} {
		if got := target.cells()[3]; got != want {
			t.Errorf("%+v is %q, want %q", target, got, want)
		}
	}
}

func TestSpliceReplacesOneBlock(t *testing.T) {
	const page = "<!-- bench: a -->\n1\n<!-- end -->\ntext\n<!-- bench: b -->\n2\n<!-- end -->\n"
	const want = "<!-- bench: a -->\n3\n<!-- end -->\ntext\n<!-- bench: b -->\n2\n<!-- end -->\n"
	if got, err := Splice(page, "a", "3\n"); err != nil || got != want {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Splice(page, "c", ""); err == nil {
		t.Error("a missing block gave no error")
	}
}

func TestRatiosAreTakenRoundByRound(t *testing.T) {
	// The medians' own ratio would be 30 to 40.
	if got := MedianRatio([]float64{10, 30, 50}, []float64{20, 40, 100}); got != 0.5 {
		t.Errorf("got %v, want 0.5", got)
	}
}
