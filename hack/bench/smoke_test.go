//go:build smoke

package main

import (
	"context"
	"log"
	"os"
	"strconv"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(bareVariable) != "" {
		log.Fatal(runBare(context.Background()))
	}
	m.Run()
}

// It keeps the rig, the baseline and the counting of writes working. It judges no speed.
func TestAllUngatersGetThroughTheirQueues(t *testing.T) {
	report, err := onRig(throughput)(t.Context(), settings{root: "../..", out: t.TempDir(), scale: 0.001})
	if err != nil {
		t.Fatal(err)
	}
	writes := func(row int) float64 {
		each, err := strconv.ParseFloat(report.Table[row][3], 64)
		if err != nil {
			t.Fatal(err)
		}
		return each
	}
	// Written as what must hold, so that NaN fails too.
	bare, twice, ours := writes(1), writes(2), writes(3)
	if ok := bare == 1 && twice >= 2 && ours >= twice; !ok {
		t.Errorf("writes for each grant: bare %g, want 1; with a finalizer %g, want at least 2; dblock %g, want no fewer", bare, twice, ours)
	}
}
