package database

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"dblock.dev/dblock/internal/spelling"
)

// unclearName is where settings note one that may have been meant to name the database, such as SHOP_DB,
// an empty DB_NAME, or a URL under a key that is not read.
const unclearName = "(unclear)"

// respell gives settings libpq's names. One that is about the database's name or TLS is honoured
// or refused, and a driver's other options are left out. Its errors quote no value.
func respell(all []written) (settings, error) {
	s := settings{}
	var tls spelling.TLS
	spelledAs := map[string]string{}
	for _, each := range all {
		setting := libpqName(each.name)
		switch {
		case each.value == "" && setting == "dbname" && each.name != urlPath:
			s[unclearName] = each.name
		case each.value == "":
		case setting == "":
			if err := tls.Add(spelling.PostgreSQL, each.name, each.value); err != nil {
				return nil, err
			}
			if spelling.MayNameDatabase(each.name) || spelling.Fold(each.name) == "name" || scheme.MatchString(each.value) {
				s[unclearName] = each.name
			}
		case each.name == urlPath && spelledAs[setting] == urlPath && s[setting] != each.value:
			return nil, errors.New("has two URLs that name different databases: remove the one that is wrong")
		case mustAgree(setting) && s[setting] != "" && s[setting] != each.value:
			return nil, spelling.Disagreement(spelledAs[setting], each.name, strings.Replace(setting, "dbname", "the database's name", 1))
		default:
			s[setting], spelledAs[setting] = each.value, each.name
		}
	}
	s["sslmode"] = tls.Mode.String()
	return s, nil
}

// libpqName is "" for a driver's own option, and for the TLS mode, which several settings can make up.
func libpqName(name string) string {
	bare := spelling.PostgreSQL.Bare(name)
	switch {
	case name == urlPath, spelling.PostgreSQL.NamesDatabase(name):
		return "dbname"
	case bare == "username":
		return "user"
	case bare == "sslmode":
		return ""
	}
	if i := slices.IndexFunc(ownSettings, func(known string) bool { return spelling.Fold(known) == bare }); i >= 0 {
		return ownSettings[i]
	}
	return ""
}

// mustAgree reports whether a setting is about the database's name or TLS. Of any other, the last one given counts, as in libpq.
func mustAgree(setting string) bool {
	return setting == "dbname" || setting == "channel_binding" || strings.HasPrefix(setting, "ssl")
}

// checkName keeps a lock off the user's default database, where it would exclude nobody, if another may have been meant.
func (s settings) checkName() error {
	if s["dbname"] == "" && s[unclearName] != "" {
		return fmt.Errorf("sets %.40q, which is empty or may be about another database: set dbname to the database's name", s[unclearName])
	}
	return nil
}
