package ledger

import (
	"encoding/json"

	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// storedClaim is a claim's JSON, in the ledger and on admitted pods. The SQL reads it,
// and every later release must, so a field may be added, with omitempty,
// but never renamed, removed or given another meaning.
type storedClaim struct {
	Kind      string       `json:"kind"`
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	UID       string       `json:"uid"`
	Owner     storedType   `json:"owner,omitzero"`
	Holder    string       `json:"holder"`
	Lock      string       `json:"lock"`
	ID        string       `json:"id,omitempty"`
	LockKeys  []pglock.Key `json:"lockKeys,omitempty"`

	Mutexes  []storedMutex     `json:"mutexes"`
	Priority int32             `json:"priority,omitempty"`
	Once     *storedOnce       `json:"once,omitempty"`
	MySQL    []storedNamedLock `json:"mysql,omitempty"`

	TakeoverAfterSeconds int32 `json:"takeoverAfterSeconds,omitempty"`
	MaxHoldSeconds       int32 `json:"maxHoldSeconds,omitempty"`
	StopOnSessionLoss    bool  `json:"stopOnSessionLoss,omitempty"`
	StopForClient        bool  `json:"stopForClient,omitempty"`

	WhenBusy  string           `json:"whenBusy,omitempty"`
	Within    []int64          `json:"within,omitempty"`
	Attempt   string           `json:"attempt,omitempty"`
	Newest    *storedNewest    `json:"newest,omitempty"`
	Dismissal *storedDismissal `json:"dismissal,omitempty"`

	Workload string `json:"workload,omitempty"`
	Selector string `json:"selector,omitempty"`
	LetIn    bool   `json:"letIn,omitempty"`
}

// These are converted from Mutex and its like, so a field that is added to one of
// those does not compile until it has a stored name.
type (
	storedType struct {
		Group string `json:"group,omitempty"`
		Kind  string `json:"kind"`
	}
	storedNewest struct {
		Policy  Displacement `json:"policy"`
		Created int64        `json:"created"`
		Rerun   bool         `json:"rerun,omitempty"`
	}
	storedDismissal struct {
		Skipped bool   `json:"skipped,omitempty"`
		Reason  string `json:"reason"`
		Message string `json:"message"`
	}
	storedMutex struct {
		Name   string     `json:"name"`
		Key    pglock.Key `json:"key"`
		Shared bool       `json:"shared,omitempty"`
		Limit  int32      `json:"limit,omitempty"`
	}
	storedNamedLock struct {
		Secret string `json:"secret"`
		Name   string `json:"name"`
	}
	storedOnce struct {
		Key           string `json:"key"`
		RetainSeconds int32  `json:"retainSeconds"`
	}
)

// MarshalJSON writes the stored format. A struct that embeds Claim inherits this
// method and would lose its other fields, so give the Claim a field name.
func (c Claim) MarshalJSON() ([]byte, error) { return json.Marshal(c.stored()) }

// UnmarshalJSON reads the stored format, and ignores fields that it does not know.
func (c *Claim) UnmarshalJSON(text []byte) error {
	stored := c.stored()
	err := json.Unmarshal(text, &stored)
	*c = stored.claim()
	return err
}

func (c Claim) stored() storedClaim {
	return storedClaim{
		Kind: string(c.Kind), Namespace: c.Namespace, Name: c.Name, UID: c.UID, Owner: storedType(c.Owner),
		Holder: c.Holder, Lock: c.Lock, ID: c.ID, LockKeys: c.LockKeys,
		Mutexes:              sliceutil.Map(c.Mutexes, func(m Mutex) storedMutex { return storedMutex(m) }),
		Priority:             c.Priority,
		Once:                 (*storedOnce)(c.Once),
		MySQL:                sliceutil.Map(c.MySQL, func(n NamedLock) storedNamedLock { return storedNamedLock(n) }),
		TakeoverAfterSeconds: c.TakeoverAfterSeconds,
		MaxHoldSeconds:       c.MaxHoldSeconds,
		StopOnSessionLoss:    c.StopOnSessionLoss,
		StopForClient:        c.StopForClient,
		WhenBusy:             string(c.WhenBusy),
		Within:               c.Within,
		Attempt:              c.Attempt,
		Newest:               (*storedNewest)(c.Newest),
		Dismissal:            (*storedDismissal)(c.Dismissal),
		Workload:             c.Workload,
		Selector:             c.Selector,
		LetIn:                c.LetIn,
	}
}

func (s storedClaim) claim() Claim {
	return Claim{
		Ref:    Ref{Kind: Kind(s.Kind), Namespace: s.Namespace, Name: s.Name, UID: s.UID, Owner: Type(s.Owner)},
		Holder: s.Holder, Lock: s.Lock, ID: s.ID, LockKeys: s.LockKeys,
		Mutexes:              sliceutil.Map(s.Mutexes, func(m storedMutex) Mutex { return Mutex(m) }),
		Priority:             s.Priority,
		Once:                 (*Once)(s.Once),
		MySQL:                sliceutil.Map(s.MySQL, func(n storedNamedLock) NamedLock { return NamedLock(n) }),
		TakeoverAfterSeconds: s.TakeoverAfterSeconds,
		MaxHoldSeconds:       s.MaxHoldSeconds,
		StopOnSessionLoss:    s.StopOnSessionLoss,
		StopForClient:        s.StopForClient,
		WhenBusy:             WhenBusy(s.WhenBusy),
		Within:               s.Within,
		Attempt:              s.Attempt,
		Newest:               (*Newest)(s.Newest),
		Dismissal:            (*Dismissal)(s.Dismissal),
		Workload:             s.Workload,
		Selector:             s.Selector,
		LetIn:                s.LetIn,
	}
}
