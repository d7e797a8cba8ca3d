package render

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func minute(n int) metav1.MicroTime {
	return metav1.NewMicroTime(time.Date(2030, 1, 1, 2, n, 0, 0, time.UTC))
}

func night(width int, since time.Duration, turns ...v1alpha1.Turn) string {
	return Timeline("orders", &v1alpha1.History{At: metav1.Time(minute(60)), Turns: turns}, since, width, time.UTC).Text()
}

func TestHistoryDrawsTurnsOnOneAxis(t *testing.T) {
	turns := []v1alpha1.Turn{
		{Holder: "job/deploy-1", Queued: minute(10), Ended: minute(20), Outcome: "Superseded"},
		{Holder: "job/backup", Queued: minute(0), Granted: new(minute(0)), Ended: minute(45), Outcome: "Succeeded"},
		{Holder: "job/deploy-2", Cluster: "west", Queued: minute(20), Granted: new(minute(45)), Ended: minute(50), Outcome: "Failed"},
	}
	const want = `2030-01-01 02:00 to 01-01 02:50 UTC (. waits, # holds, x got no turn)
WHO               QUEUED   WAIT HOLD OUTCOME    |02:00:00              02:50:00|
job/backup        02:00:00 0.0s 45m  Succeeded  #############################
job/deploy-1      02:10:00 10m  -    Superseded       ......x
job/deploy-2@west 02:20:00 25m  5m   Failed                 ................####
`
	if got := night(80, 0, turns...); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := night(80, 12*time.Minute, turns...); strings.Count(got, "job/") != 1 {
		t.Errorf("the last 12 minutes are\n%s", got)
	}
}

func TestHistoryFitsItsTerminalWhateverTheNames(t *testing.T) {
	long := v1alpha1.Turn{Holder: strings.Repeat("東京\x1b\n", 40) + "-17", Queued: minute(-5000), Granted: new(minute(0)), Ended: minute(0), Outcome: "MaxHoldExceeded"}
	for _, width := range []int{70, 80, 200} {
		text := night(width, 0, long)
		for line := range strings.Lines(text) {
			if cells(line)-1 > width || strings.Contains(line, "\x1b") {
				t.Errorf("at %d columns: %q", width, line)
			}
		}
		if strings.Count(text, "\n") != 3 || !strings.Contains(text, "-17 ") {
			t.Errorf("at %d columns:\n%s", width, text)
		}
	}
}
