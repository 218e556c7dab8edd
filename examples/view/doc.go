// Package view has the browser tests of package inspect's page. They are in this
// module because the library's must not depend on a browser driver.
package view
