package mylock

import (
	"fmt"
	"strings"

	"dblock.dev/dblock/internal/timing"
)

// showVariables needs no privilege, and leaves out those that a server lacks.
const showVariables = `show global variables where variable_name in ('wsrep_on', 'wsrep_provider', 'version', 'version_comment',
	'group_replication_group_name', 'group_replication_single_primary_mode', 'max_execution_time', 'max_statement_time')`

// readOnly is true on a replica. As text, MySQL's are numbers and MariaDB's are words.
const readOnly = "concat(@@global.read_only, @@global.innodb_read_only) not in ('00', 'OFFOFF')"

// variables are a server's answer to showVariables.
type variables map[string]string

// demoted is in every lock statement, since a primary can be demoted under its connections.
// It is readOnly, or on MySQL the part that can change without a restart, which costs far less.
func (v variables) demoted() string {
	if _, isMySQL := v["max_execution_time"]; isMySQL {
		return "@@global.read_only"
	}
	return readOnly
}

func (v variables) check() error {
	galera := v["wsrep_on"] != "OFF" && v["wsrep_provider"] != "" && !strings.EqualFold(v["wsrep_provider"], "none")
	if galera || v["group_replication_group_name"] != "" && v["group_replication_single_primary_mode"] == "OFF" {
		return ErrMultiPrimary
	}
	// An administrator can give TiDB another version string, so look at the comment too.
	if strings.Contains(v["version"], "-TiDB") || strings.HasPrefix(v["version_comment"], "TiDB") {
		return ErrTiDB
	}
	return nil
}

// settings override the server's defaults that would be unsafe. Only wait_timeout catches a
// client that is frozen, or dead behind a proxy.
func (v variables) settings() string {
	set := []string{"set names utf8mb4", "autocommit = 1"}
	for _, timeout := range []string{"wait_timeout", "net_read_timeout", "net_write_timeout"} {
		set = append(set, fmt.Sprintf("%s = %.0f", timeout, timing.Session.Seconds()))
	}
	for _, limit := range []string{"max_execution_time", "max_statement_time"} {
		if _, known := v[limit]; known {
			set = append(set, limit+" = 0")
		}
	}
	return strings.Join(set, ", session ")
}

// answer is what a lock statement selects.
type answer int64

const (
	answerReadOnly answer = -2
	answerPooled   answer = -1
	// answerNull stands for the null of a wait that was killed, or of a lock that nobody has.
	answerNull answer = -3
	answerNo   answer = 0
	answerYes  answer = 1
)

// refusal returns why the connection can't be trusted with locks, or nil.
func (a answer) refusal() error {
	switch a {
	case answerReadOnly:
		return ErrStandby
	case answerPooled:
		return ErrPooled
	default:
		return nil
	}
}

// guarded returns a statement that selects an answer. It evaluates expression only on
// the connection that has this id, and only while standby is false.
func guarded(id, standby, expression string) string {
	return fmt.Sprintf("select case when connection_id() <> %s then %d when %s then %d else ifnull(%s, %d) end",
		id, answerPooled, standby, answerReadOnly, expression, answerNull)
}

// release is a statement that selects answerYes if the connection had the lock.
func release(name string) string {
	return fmt.Sprintf("select ifnull(release_lock(%s), %d)", name, answerNull)
}
