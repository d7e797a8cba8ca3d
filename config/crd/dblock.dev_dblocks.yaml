---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: dblocks.dblock.dev
spec:
  group: dblock.dev
  names:
    kind: DBLock
    listKind: DBLockList
    plural: dblocks
    shortNames:
    - dbl
    singular: dblock
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.holder
      name: Holder
      type: string
    - jsonPath: .status.holderCount
      name: Holders
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.pause.reason
      name: Paused
      type: string
    - jsonPath: .status.pause.until
      name: Until
      type: string
    - jsonPath: .status.token
      name: Token
      priority: 1
      type: integer
    - jsonPath: .status.database
      name: Database
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          DBLock declares named mutexes, held in PostgreSQL.

          Without spec.holder it is a lock: pods labelled dblock.dev/lock=NAME wait at
          a scheduling gate and take turns. With spec.holder it is one request: the
          DBLock itself queues, once, and its condition Acquired says when to go.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: |-
              spec says what to lock, and where. Left out, it is one exclusive mutex,
              named after the DBLock, in the controller's own database.
            properties:
              database:
                description: |-
                  database is where the mutexes are held. The default is the controller's
                  own database. Immutable.
                properties:
                  secretRef:
                    description: |-
                      secretRef names a Secret in this namespace. It has a URL or a keyword
                      string under the key uri, or the keys host, port, dbname, username and
                      password.
                    properties:
                      name:
                        description: name is the object's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be the name of an object in this namespace:
                            lower-case letters, digits, ''-'' and ''.'''
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              holder:
                description: |-
                  holder makes this DBLock a request, which queues once. Pods whose label
                  names it run under its hold. It makes the spec immutable.
                properties:
                  kind:
                    default: External
                    description: |-
                      kind says what ends the hold. External: deleting the request. Job or
                      Pod: that workload having stopped.
                    enum:
                    - External
                    - Job
                    - Pod
                    type: string
                  leaseSeconds:
                    description: |-
                      leaseSeconds ends an External holder's request, waiting or held, unless
                      its annotation dblock.dev/renewed changes this often. A lease that runs
                      out is a force release: nothing stops the holder.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  name:
                    description: |-
                      name is the Job or Pod in this namespace or, for an External holder, any
                      text that tells people who it is.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - fieldPath: .name
                  message: must be the name of a Job or Pod in this namespace
                  rule: self.kind == 'External' || self.name.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                - fieldPath: .leaseSeconds
                  message: 'is for External holders only: a Job or Pod is released
                    when it stops'
                  rule: self.kind == 'External' || !has(self.leaseSeconds)
              lockRef:
                description: |-
                  lockRef names a lock in this namespace. The request takes its mutexes,
                  database and policy from there, but a policy field that it sets itself wins.
                properties:
                  name:
                    description: name is the object's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be the name of an object in this namespace: lower-case
                        letters, digits, ''-'' and ''.'''
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                required:
                - name
                type: object
              maxHoldSeconds:
                description: |-
                  maxHoldSeconds stops a holder this long after its grant, even one whose pod
                  never started. kubectl dblock run is stopped and waited for. Any other External
                  holder just loses the lock. The default is never.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              mutexes:
                description: |-
                  mutexes are granted all together or not at all. A lock without them has
                  one, named after the DBLock.
                items:
                  description: Mutex is one named mutex.
                  properties:
                    key:
                      description: |-
                        key is a raw advisory key, in place of the one derived from the name, to
                        exclude application code that locks it: one bigint ("72707369"), or two
                        ints ("7,42"). Either number may be {id}, which among two ints wraps to 32
                        bits. On the controller's own database it needs --global-namespaces.
                      maxLength: 48
                      type: string
                      x-kubernetes-validations:
                      - message: must be one integer, or two with a comma between,
                          and either may be {id}
                        rule: self.matches('^[[:space:]]*(-?[0-9]+|[{]id[}])[[:space:]]*(,[[:space:]]*(-?[0-9]+|[{]id[}])[[:space:]]*)?$')
                      - message: 'is out of range: one integer has 64 bits, and each
                          of two has 32'
                        rule: 'self.findAll(''-?[0-9]+'', 2).all(n, self.contains('','')
                          ? int(n) >= -2147483648 && int(n) <= 2147483647 : int(n)
                          <= 9223372036854775807)'
                      - message: 'is reserved: dblock uses the classes 1684171883
                          to 1684171885 itself'
                        rule: '!self.matches(''^[[:space:]]*168417188[345][[:space:]]*,'')'
                    limit:
                      description: |-
                        limit makes the mutex a semaphore, shared by at most this many, each with a
                        slot. Raising it takes effect at once. Between different DBLocks or clusters,
                        the lowest binds.
                      format: int32
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                    mode:
                      description: |-
                        mode is Exclusive, or Shared with other shared holders. The default is
                        Exclusive, unless there is a limit.
                      enum:
                      - Exclusive
                      - Shared
                      type: string
                    mysql:
                      description: |-
                        mysql makes the mutex a MySQL named lock too, to exclude migrations and
                        application code that call GET_LOCK. The ledger stays in PostgreSQL.
                      properties:
                        name:
                          description: |-
                            name is what GET_LOCK is given, and has at most 64 characters once {id} in
                            it is filled. The default is the mutex's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        secretRef:
                          description: |-
                            secretRef names a Secret in this namespace. It has a mysql:// or JDBC URL, or
                            the Go driver's DSN, under the key uri, or the keys host, port, username and
                            password.
                          properties:
                            name:
                              description: name is the object's name.
                              maxLength: 253
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: 'must be the name of an object in this namespace:
                                  lower-case letters, digits, ''-'' and ''.'''
                                rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                          required:
                          - name
                          type: object
                      required:
                      - secretRef
                      type: object
                    name:
                      description: |-
                        name is any text, compared exactly. {id} in it is filled from the
                        annotation dblock.dev/id of the pod or request. Any other word in braces is refused.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not contain NUL, which PostgreSQL can't store
                        rule: '!self.matches(''\\x00'')'
                    scope:
                      default: Namespace
                      description: |-
                        scope is who shares the name: namespaces of this name in every cluster
                        (Namespace), or all namespaces (Global). On the controller's own
                        database, Global needs the controller's --global-namespaces.
                      enum:
                      - Namespace
                      - Global
                      maxLength: 9
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .limit
                    message: 'a limit makes the mutex shared: remove it, or remove
                      mode: Exclusive'
                    rule: '!has(self.limit) || !has(self.mode) || self.mode == ''Shared'''
                  - fieldPath: .mysql
                    message: 'a MySQL lock is exclusive: remove limit and mode: Shared,
                      or put mysql on a mutex of its own'
                    rule: '!has(self.mysql) || !has(self.limit) && (!has(self.mode)
                      || self.mode == ''Exclusive'')'
                  - fieldPath: .mysql
                    message: 'a MySQL lock''s name has at most 64 characters: set
                      a shorter mysql.name'
                    rule: '!has(self.mysql) || size((has(self.mysql.name) ? self.mysql.name
                      : self.name).replace(''{id}'', ''0'')) <= 64'
                  - fieldPath: .mysql
                    message: 'a MySQL lock''s name can have no NUL and no emoji: set
                      another mysql.name'
                    rule: '!has(self.mysql) || !(has(self.mysql.name) ? self.mysql.name
                      : self.name).matches(''[^\\x01-\\x{FFFF}]'')'
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: spec.mutexes has a duplicate name
                  rule: self.all(a, self.exists_one(b, a.name == b.name && a.scope
                    == b.scope))
                - message: 'a name has a word in braces that would stay as it is,
                    and be the same mutex for everyone: only {id} is filled in, in
                    lower case and with no spaces'
                  optionalOldSelf: true
                  rule: oldSelf.hasValue() && self == oldSelf.value() || self.all(m,
                    !m.name.replace('{id}', '0').matches('[{] *[A-Za-z][-A-Za-z0-9_.]*
                    *[}]') && !(has(m.mysql) && has(m.mysql.name) && m.mysql.name.replace('{id}',
                    '0').matches('[{] *[A-Za-z][-A-Za-z0-9_.]* *[}]')))
              onSessionLoss:
                description: |-
                  onSessionLoss is what happens to a holder once its advisory lock was
                  dropped, as it is by a crash of the controller, a lost connection or a restart
                  of the database, but not by a planned restart of the controller, unless
                  it has a MySQL lock. Other DBLock holders stay out either way, but plain SQL clients could get in.
                  Left out, it is Stop for a lock with a raw key or mysql. Any other lock
                  stops its holder only once a client is seen to have its key.
                enum:
                - Continue
                - Stop
                type: string
              once:
                description: |-
                  once runs work once per key, in any cluster. A duplicate waits, is skipped
                  after a success, and runs after a failure.
                properties:
                  key:
                    description: |-
                      key is text with {job} or {id} in it. {job} is the name of the Job, Pod or
                      request's holder: a CronJob's Job names carry the scheduled minute. {id} is
                      the annotation dblock.dev/id. Runs are the same only if their mutexes are too.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must have {job} or {id} in it, and no other braces
                      rule: self.matches('^[^{}[:cntrl:]]*([{](job|id)[}][^{}[:cntrl:]]*)+[[:space:]]*$')
                  retainSeconds:
                    default: 604800
                    description: retainSeconds is how long a success is remembered.
                      The default is 7 days.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                required:
                - key
                type: object
              takeoverAfterSeconds:
                description: |-
                  takeoverAfterSeconds lets the next waiter take the lock from a holder whose
                  controller has had no session through the holder's Secret for this long. The
                  holder may still be running then, so it should fence its writes. The default is never.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              waitTimeoutSeconds:
                description: |-
                  waitTimeoutSeconds fails a waiter after this long. A pod's annotation
                  dblock.dev/wait-timeout-seconds overrides it. The default is never.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              whenBusy:
                description: |-
                  whenBusy is what a newcomer does if a live holder keeps it out: Wait
                  (the default), Skip (succeed without running), Fail, Supersede (wait, and fail
                  the older waiters of this lock) or Replace (the same, and stop an older holder).
                  Work that has had a turn, a duplicate under once, and a pod that its controller would
                  recreate for ever always wait.
                enum:
                - Wait
                - Skip
                - Fail
                - Supersede
                - Replace
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .holder
              message: a request (spec.holder) needs spec.mutexes or spec.lockRef
              rule: '!has(self.holder) || has(self.mutexes) || has(self.lockRef)'
            - fieldPath: .lockRef
              message: 'spec.lockRef is for requests: add spec.holder'
              rule: '!has(self.lockRef) || has(self.holder)'
            - fieldPath: .mutexes
              message: 'spec.lockRef brings that lock''s mutexes: remove spec.mutexes
                or spec.lockRef'
              rule: '!has(self.lockRef) || !has(self.mutexes)'
            - fieldPath: .database
              message: 'spec.lockRef brings that lock''s database: remove spec.database
                or spec.lockRef'
              rule: '!has(self.lockRef) || !has(self.database)'
            - fieldPath: .database
              message: 'spec.database is immutable: create another DBLock'
              rule: has(self.database) == has(oldSelf.database) && (!has(self.database)
                || self.database == oldSelf.database)
            - message: 'spec.holder makes the spec immutable, and can''t be added
                to a lock: create another DBLock'
              rule: '!(has(self.holder) || has(oldSelf.holder)) || self == oldSelf'
          status:
            default:
              observedGeneration: -1
            description: status says who holds and who waits.
            properties:
              binding:
                description: |-
                  binding is the keys and the ledger that a lock grants on. It follows the spec and
                  the Secret once nobody holds the old one.
                properties:
                  database:
                    description: database is where that is, as host:port/name. A copy
                      of a database has the same ledger.
                    type: string
                  instance:
                    description: instance tells that database from its copies, until
                      its server restarts.
                    type: string
                  ledger:
                    description: ledger is the ledger's UUID.
                    type: string
                  mutexes:
                    description: mutexes are the parts of spec.mutexes that the keys
                      come from.
                    items:
                      description: BoundMutex is one mutex of a binding.
                      properties:
                        key:
                          description: key is as in spec.mutexes.
                          type: string
                        mysql:
                          description: mysql is the name of its MySQL lock.
                          type: string
                        name:
                          description: name is as in spec.mutexes.
                          type: string
                        scope:
                          description: scope is as in spec.mutexes.
                          enum:
                          - Namespace
                          - Global
                          maxLength: 9
                          type: string
                        shared:
                          description: shared says that any number may hold it together.
                          type: boolean
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  next:
                    description: next is set while a change waits to take effect.
                    properties:
                      database:
                        description: database is where that is.
                        type: string
                      install:
                        description: install is the namespace of the controller that
                          announced the change.
                        type: string
                      ledger:
                        description: ledger is the UUID of the ledger that it has
                          reached.
                        type: string
                      refused:
                        description: |-
                          refused is the value of since when a controller last answered that it still uses
                          the present ledger. That happens if dblock is installed twice.
                        format: date-time
                        type: string
                      secret:
                        description: secret is the Secret that leads there. It is
                          empty for the controller's own database.
                        type: string
                      since:
                        description: since is when it last said so.
                        format: date-time
                        type: string
                    required:
                    - database
                    - ledger
                    - since
                    type: object
                  peers:
                    description: peers are the other clusters that have been able
                      to hold the lock on that ledger, or have yet to follow it there.
                    items:
                      description: Peer is another cluster's controller on a ledger.
                      properties:
                        cluster:
                          description: cluster is the UID of its namespace kube-system.
                          type: string
                        name:
                          description: name is the cluster's name.
                          type: string
                        reference:
                          description: reference is its Secret, as NAMESPACE/NAME,
                            or default for its own database.
                          type: string
                        unlisted:
                          description: unlisted is true if the ledger did not list
                            this peer when last seen outside a recovery. The next
                            recovery does not wait for it.
                          type: boolean
                      required:
                      - cluster
                      - reference
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  secret:
                    description: secret names the Secret that led there, unless it
                      is the controller's own database.
                    type: string
                required:
                - database
                - ledger
                - mutexes
                type: object
              claim:
                description: |-
                  claim is the controller's own record of a request's grant, for as long as its hold
                  may last. It stands in for the annotation dblock.dev/claim, which kubectl replace drops.
                type: string
              conditions:
                description: |-
                  conditions are Ready (a lock is usable, a request is acquired; left out once
                  that is Released or Skipped), Busy (on a lock: someone holds it), Acquired (on a
                  request), Stopping (on an acquired request, whose holder should stop and release),
                  Replaced (the same, if a newer claim is the cause) and Stalled (a request has failed, or a person must act;
                  False in the first 3 minutes of a fault that may heal by itself).
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      maximum: 9223372036854775000
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              database:
                description: database is where the mutexes are held, as host:port/name.
                type: string
              history:
                description: history is set for half a minute, after kubectl dblock
                  history has asked for it.
                properties:
                  asked:
                    description: asked is the value of the annotation that this answers.
                    type: string
                  at:
                    description: at is when it was answered.
                    format: date-time
                    type: string
                  error:
                    description: error is why the history could not be read.
                    type: string
                  turns:
                    description: |-
                      turns are the last 500 that came through the lock and have ended, in any
                      cluster, in order of their ends.
                    items:
                      description: Turn is a turn that has ended, or a wait that led
                        to none.
                      properties:
                        cluster:
                          description: cluster is its cluster, if that is another
                            one.
                          type: string
                        displacedBy:
                          description: displacedBy is the newer claim that superseded
                            or replaced it.
                          type: string
                        ended:
                          description: ended is when it left.
                          format: date-time
                          type: string
                        granted:
                          description: granted is when its turn began, if it had one.
                          format: date-time
                          type: string
                        holder:
                          description: holder is job/NAME, pod/NAME, KIND/NAME for
                            the owner of a run, or an External holder's name.
                          type: string
                        id:
                          description: id is what filled {id} for it.
                          type: string
                        outcome:
                          description: |-
                            outcome is how it ended, such as Succeeded, Failed, Released, Skipped,
                            Superseded, Replaced, TimedOut or ForceReleased.
                          type: string
                        queued:
                          description: queued is when it entered the queue.
                          format: date-time
                          type: string
                        token:
                          description: token is its last fencing token, if it was
                            granted.
                          format: int64
                          maximum: 9223372036854775000
                          minimum: -9223372036854775000
                          type: integer
                      required:
                      - ended
                      - holder
                      - outcome
                      - queued
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - asked
                - at
                type: object
              holder:
                description: |-
                  holder is the exclusive holder, if there is exactly one: job/NAME,
                  pod/NAME or an External holder's name, with its cluster and namespace if
                  it is elsewhere; or the plain SQL client that the queue waits for.
                type: string
              holderCount:
                description: holderCount is how many hold a lock.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              holderUID:
                description: |-
                  holderUID is the UID of the Job or Pod that a request is acquired for, while
                  it is. A pod that waits for this can't pass on the turn of an earlier Job of its name.
                type: string
              holders:
                description: holders are the first 10 holders of a lock, oldest first.
                items:
                  description: Contender is one holder or waiter.
                  properties:
                    cluster:
                      description: cluster is its cluster, if that is another one.
                      type: string
                    keys:
                      description: keys are the advisory keys of those mutexes.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    message:
                      description: |-
                        message explains anything unusual, such as a hold that outlasts its
                        work, and says what to do about it.
                      type: string
                    mutexes:
                      description: mutexes names what it holds or waits for.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: name is job/NAME, pod/NAME, KIND/NAME for the owner
                        of a run, or an External holder's name.
                      type: string
                    namespace:
                      description: namespace is its namespace, if it is in another
                        cluster or namespace.
                      type: string
                    pods:
                      description: pods are the first 10 that run under a holder as
                        part of its run, or having joined it.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    priority:
                      description: priority is its own. Higher goes first.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    request:
                      description: request is the DBLock that it queued through, if
                        it is a request.
                      type: string
                    since:
                      description: since is when it was granted or, for a waiter,
                        when it queued.
                      format: date-time
                      type: string
                    slot:
                      description: slot is a holder's number among those of a mutex
                        with a limit.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    token:
                      description: token is a holder's fencing token.
                      format: int64
                      maximum: 9223372036854775000
                      minimum: -9223372036854775000
                      type: integer
                  required:
                  - name
                  - since
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              mutexes:
                description: mutexes gives each mutex's advisory key. Each MySQL lock
                  has one more, named mysql:NAME.
                items:
                  description: MutexStatus is a mutex's place in PostgreSQL.
                  properties:
                    key:
                      description: |-
                        key is its advisory key: one bigint, or two ints with a comma between.
                        It is left out where the name has {id} in it.
                      type: string
                    name:
                      description: name is the mutex's name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              note:
                description: |-
                  note says why an acquired request's hold lasts although it does no work.
                  The message of its conditions ends with the same text.
                type: string
              observedGeneration:
                description: |-
                  observedGeneration is the generation that this status describes, or -1
                  before the controller has seen the DBLock.
                format: int64
                maximum: 9223372036854775000
                minimum: -9223372036854775000
                type: integer
              outcome:
                description: outcome is Succeeded or Failed on a released request
                  whose Job or Pod said so.
                type: string
              pause:
                description: pause is set while nobody new starts through a lock,
                  in any cluster.
                properties:
                  reason:
                    description: reason is the text that it was paused with.
                    type: string
                  since:
                    description: since is when it was paused.
                    format: date-time
                    type: string
                  until:
                    description: until is when it resumes by itself, if it does.
                    format: date-time
                    type: string
                required:
                - reason
                - since
                type: object
              phase:
                description: phase is a request's state. Released, Skipped and Failed
                  are final. Only the condition Acquired says that work may start.
                enum:
                - Waiting
                - Acquired
                - Released
                - Skipped
                - Failed
                type: string
              previousToken:
                description: previousToken is that of a request's last turn, once
                  that has ended.
                format: int64
                maximum: 9223372036854775000
                minimum: -9223372036854775000
                type: integer
              queue:
                description: queue is the first 10 waiters of a lock, next first.
                items:
                  description: Contender is one holder or waiter.
                  properties:
                    cluster:
                      description: cluster is its cluster, if that is another one.
                      type: string
                    keys:
                      description: keys are the advisory keys of those mutexes.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    message:
                      description: |-
                        message explains anything unusual, such as a hold that outlasts its
                        work, and says what to do about it.
                      type: string
                    mutexes:
                      description: mutexes names what it holds or waits for.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: name is job/NAME, pod/NAME, KIND/NAME for the owner
                        of a run, or an External holder's name.
                      type: string
                    namespace:
                      description: namespace is its namespace, if it is in another
                        cluster or namespace.
                      type: string
                    pods:
                      description: pods are the first 10 that run under a holder as
                        part of its run, or having joined it.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    priority:
                      description: priority is its own. Higher goes first.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    request:
                      description: request is the DBLock that it queued through, if
                        it is a request.
                      type: string
                    since:
                      description: since is when it was granted or, for a waiter,
                        when it queued.
                      format: date-time
                      type: string
                    slot:
                      description: slot is a holder's number among those of a mutex
                        with a limit.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    token:
                      description: token is a holder's fencing token.
                      format: int64
                      maximum: 9223372036854775000
                      minimum: -9223372036854775000
                      type: integer
                  required:
                  - name
                  - since
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              slot:
                description: slot is a request's number, from 0, among the holders
                  of a mutex with a limit.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              token:
                description: token is that holder's fencing token. Tokens only grow.
                format: int64
                maximum: 9223372036854775000
                minimum: -9223372036854775000
                type: integer
              waiting:
                description: waiting is how many wait for a lock.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
