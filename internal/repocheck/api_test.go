package repocheck_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

// A reader of go doc cannot use a type of an internal package.
func TestPublicAPI_ExposesNoInternalType(t *testing.T) {
	for name, src := range readFiles(t, ".go") {
		if isTest(name) || isUnderPath(name, "internal", "examples") {
			continue
		}
		for _, exposed := range findExposedInternals(t, src) {
			t.Errorf("%s: a public declaration exposes %s", name, exposed)
		}
	}
}

func TestFindExposedInternals_CoversEveryDeclarationKind(t *testing.T) {
	actual := findExposedInternals(t, `package p
import ("example.com/internal/in"; "time")
type A in.A
type B struct { F []in.B; f in.Allowed; G time.Duration }
type C interface { M(in.C) }
type D = map[string]*in.D
func E[T any](T, func(in.E)) error { return in.Allowed }
func (b *B) F(n int) (f in.F)
const G = in.G
func (d) M(in.Allowed)
func h(in.Allowed)
`)
	if expected := []string{"in.A", "in.B", "in.C", "in.D", "in.E", "in.F", "in.G"}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

// findExposedInternals returns the names from internal packages that the exported
// declarations of a file reference.
func findExposedInternals(t *testing.T, src string) (exposed []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "", src, 0)
	require.NoError(t, err)
	internal := map[string]bool{}
	for _, spec := range file.Imports {
		p := strings.Trim(spec.Path.Value, `"`)
		name := path.Base(p)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		internal[name] = strings.Contains(p, "/internal/")
	}

	var visit func(ast.Node) bool
	visit = func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil || isReceiverExported(n.Recv.List[0].Type) {
				ast.Inspect(n.Type, visit)
			}
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && internal[pkg.Name] {
				exposed = append(exposed, pkg.Name+"."+n.Sel.Name)
			}
		default:
			return true
		}
		return false
	}
	ast.FileExports(file)
	for _, decl := range file.Decls {
		ast.Inspect(decl, visit)
	}
	return exposed
}

func isReceiverExported(receiver ast.Expr) bool {
	return token.IsExported(strings.TrimPrefix(types.ExprString(receiver), "*"))
}
