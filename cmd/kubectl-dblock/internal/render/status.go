package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

// Status is the answer of status for one DBLock.
func Status(dblock v1alpha1.DBLock) Report { return statusOfOne{dblock} }

type statusOfOne struct{ v1alpha1.DBLock }

func (s statusOfOne) Text() string { return statusTable([]v1alpha1.DBLock{s.DBLock}, false) }

// StatusList is the answer of status for any number of DBLocks.
func StatusList(dblocks []v1alpha1.DBLock, withNamespace bool) Report {
	list := statusOfAll{DBLockList: v1alpha1.DBLockList{Items: append([]v1alpha1.DBLock{}, dblocks...)}, withNamespace: withNamespace}
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("DBLockList"))
	return list
}

type statusOfAll struct {
	v1alpha1.DBLockList
	withNamespace bool
}

func (s statusOfAll) Text() string {
	// Leave out requests that hold or wait through a lock, since that lock's rows show them.
	// One that must stop stays: while the database is down, its lock shows no holder.
	dblocks := slices.DeleteFunc(slices.Clone(s.Items), func(l v1alpha1.DBLock) bool {
		return l.Spec.LockRef != nil && objects.Stopping(&l) == nil && (l.Status.Phase == v1alpha1.PhaseAcquired || objects.Queued(objects.Ready(&l).Reason))
	})
	if len(dblocks) == 0 {
		return "No DBLocks found.\n"
	}
	return statusTable(dblocks, s.withNamespace)
}

// statusRow is one row of the table.
type statusRow struct{ namespace, name, state, who, priority, slot, age, token, note string }

func statusTable(dblocks []v1alpha1.DBLock, withNamespace bool) string {
	var rows []statusRow
	var withPriority, withSlot bool
	for _, dblock := range dblocks {
		for _, row := range statusRows(&dblock) {
			row.namespace, row.name = dblock.Namespace, dblock.Name
			rows, withPriority, withSlot = append(rows, row), withPriority || row.priority != "" && row.priority != "0", withSlot || row.slot != ""
		}
	}
	var text strings.Builder
	table := printers.GetNewTabWriter(&text)
	for _, row := range slices.Insert(rows, 0, statusRow{"NAMESPACE", "NAME", "STATE", "WHO", "PRIORITY", "SLOT", "FOR", "TOKEN", "NOTE"}) {
		var cells []string
		add := func(shown bool, texts ...string) {
			for i := 0; shown && i < len(texts); i++ {
				cells = append(cells, Plain(texts[i]))
			}
		}
		add(withNamespace, row.namespace)
		add(true, row.name, row.state, row.who)
		add(withPriority, row.priority)
		add(withSlot, row.slot)
		add(true, row.age, row.token, row.note)
		fmt.Fprintln(table, strings.TrimRight(strings.Join(cells, "\t"), " "))
	}
	_ = table.Flush()
	return text.String()
}

func statusRows(dblock *v1alpha1.DBLock) (rows []statusRow) {
	status, usable := dblock.Status, objects.Ready(dblock)
	if dblock.IsRequest() {
		row := statusRow{state: "request " + strings.ToLower(cmp.Or(string(status.Phase), "new")), who: cmp.Or(status.Holder, dblock.Spec.Holder.Name),
			age: Age(cmp.Or(usable.LastTransitionTime, dblock.CreationTimestamp).Time), token: tokenText(status.Token)}
		if status.Phase == v1alpha1.PhaseAcquired {
			row.slot = slotText(status.Slot)
		}
		// The message of an ordinary hold would only repeat the other columns.
		if usable.Reason != v1alpha1.ReasonAcquired || status.Note != "" {
			row.note = usable.Message
		}
		if told := objects.Stopping(dblock); told != nil {
			row.state, row.note = "request stopping", told.Message
		}
		return []statusRow{row}
	}

	if status.Pause != nil {
		rows = append(rows, statusRow{state: "paused", age: Age(status.Pause.Since.Time), note: status.Pause.String()})
	}
	if usable.Status != metav1.ConditionTrue && usable.Reason != v1alpha1.ReasonPaused {
		rows = append(rows, statusRow{state: "not ready", note: usable.Message})
	}
	if len(status.Holders) == 0 && status.Holder != "" {
		rows = append(rows, statusRow{state: "holds", who: status.Holder})
	}
	list := func(state string, contenders []v1alpha1.Contender, count *int32) {
		for _, contender := range contenders {
			row := statusRow{state: state, who: contender.String(), age: Age(contender.Since.Time), token: tokenText(contender.Token), note: contender.Message}
			row.priority, row.slot = fmt.Sprint(contender.Priority), slotText(contender.Slot)
			if !slices.EqualFunc(contender.Mutexes, status.Mutexes, func(name string, m v1alpha1.MutexStatus) bool { return name == m.Name }) {
				row.who += " on " + strings.Join(contender.Mutexes, ", ")
			}
			rows = append(rows, row)
			for _, pod := range contender.Pods {
				rows = append(rows, statusRow{who: "  pod/" + pod})
			}
		}
		if more := int(ptr.Deref(count, 0)) - len(contenders); more > 0 {
			rows = append(rows, statusRow{state: state, who: fmt.Sprintf("and %d more", more)})
		}
	}
	list("holds", status.Holders, status.HolderCount)
	list("waits", status.Queue, status.Waiting)
	if len(rows) == 0 {
		rows = append(rows, statusRow{state: "free"})
	}
	return rows
}

func slotText(slot *int32) string {
	if slot == nil {
		return ""
	}
	return fmt.Sprint(*slot)
}

func tokenText(token int64) string {
	if token == 0 {
		return ""
	}
	return strconv.FormatInt(token, 10)
}
