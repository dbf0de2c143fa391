# Turns what lowdown makes of a page into what "mandoc -Tlint" accepts.

# A heading's text comes on the next line, and a paragraph that follows needs no break.
/^\.S[HS]$/ {
    getline heading
    print $0, heading
    follows_heading = 1
    next
}
/^\.[LP]P$/ && follows_heading { next }
{
    follows_heading = 0
    gsub(/\\fC/, "\\f(CR")
}
heading == "NAME" { sub(/ - /, " \\- ") }

# The last column of a table takes what is left of the line.
/^\.TS/ { is_table_format = 1 }
is_table_format && /^[lcr]/ {
    is_table_format = !sub(/\.$/, "x.")
    if (is_table_format)
        $0 = $0 "x"
}

/^\.EX/ { is_verbatim = 1 }
/^\.EE/ { is_verbatim = 0 }
{
    while (!is_verbatim && !/^\./ && length($0) > 78 && match(substr($0, 1, 78), /.*[^\\] /)) {
        print substr($0, 1, RLENGTH - 1)
        $0 = substr($0, RLENGTH + 1)
        if (/^[.']/)
            $0 = "\\&" $0
    }
    print
}
