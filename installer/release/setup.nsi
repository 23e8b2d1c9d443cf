; The per-user setup for Windows. The build defines VERSION, NUMBER, FORM, TREE, BUNDLE, NEEDED_MB, INSTALLED_KB,
; OUTPUT and COMPRESS, and SIGN when there is a certificate. localagent_setup does what Linux needs too.
Target amd64-unicode
RequestExecutionLevel user
ManifestDPIAware true
CRCCheck force
SetCompressor lzma
SetCompress ${COMPRESS}
AllowSkipFiles off
ShowInstDetails show
ShowUninstDetails show
Name "localagent ${VERSION}"
BrandingText "localagent ${VERSION}"
OutFile "${OUTPUT}"

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include Sections.nsh
!include WinVer.nsh

!define ENTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\localagent"
!define RECEIPT "localagent-install.ini"
!define LOG "$TEMP\localagent-setup.log"
!define REFUSED 3

InstallDir "$LOCALAPPDATA\Programs\localagent"
InstallDirRegKey HKCU "${ENTRY}" InstallLocation

VIProductVersion "${NUMBER}"
VIAddVersionKey ProductName localagent
VIAddVersionKey FileDescription "localagent setup (${FORM})"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey LegalCopyright "MIT License"

!ifdef SIGN
    !uninstfinalize '${SIGN} "%1"' = 0
    !finalize '${SIGN} "%1"' = 0
!endif

; The last page stays open, since it shows what the doctor found.
!define MUI_FINISHPAGE_NOAUTOCLOSE
!define MUI_FINISHPAGE_RUN "$INSTDIR\start.exe"
!define MUI_COMPONENTSPAGE_NODESC
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_COMPONENTS
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

Var Runtime
Var Purge

!macro Fail text
    FileOpen $9 "${LOG}" a
    FileSeek $9 0 END
    StrCpy $8 "Error: ${text}$\r$\n"
    System::Call 'kernel32::WideCharToMultiByte(i 65001, i 0, w r8, i -1, @r7, i 1024, p 0, p 0) i .r6'
    IntOp $6 $6 - 1
    System::Call 'kernel32::WriteFile(p r9, p r7, i r6, *i, p 0)'
    FileClose $9
    MessageBox MB_ICONSTOP "${text}" /SD IDOK
    SetErrorLevel 1
    Abort
!macroend

!macro Begin
    System::Call 'kernel32::CreateMutexW(p 0, i 0, w "localagent-setup") p .r0 ?e'
    Pop $0
    ${If} $0 = 183
        !insertmacro Fail "Another localagent setup is running. Wait for it to end."
    ${EndIf}
    Delete "${LOG}"
!macroend

; Leaves the exit code in $0.
!macro Step arguments
    nsExec::ExecToLog '"$INSTDIR\$Runtime\python.exe" -m localagent_setup ${arguments} --log "${LOG}"'
    Pop $0
!macroend

!macro AnnouncePath
    SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=2000
!macroend

; While a locked file is left, the receipt stays too, so that a later setup takes the folder for its own.
!macro RemoveFolder
    ReadINIStr $0 "$INSTDIR\${RECEIPT}" localagent made_folder
    ${IfNot} ${FileExists} "$INSTDIR\runtime-*"
        Delete "$INSTDIR\${RECEIPT}"
    ${EndIf}
    RMDir "$INSTDIR\bin"
    ${If} $0 == 1
        RMDir "$INSTDIR"
    ${EndIf}
!macroend

Function .onInit
    !insertmacro Begin
    ${IfNot} ${AtLeastWin10}
        !insertmacro Fail "localagent needs Windows 10 or later."
    ${EndIf}
FunctionEnd

Function CheckFolder
    ReadRegStr $0 HKCU "${ENTRY}" InstallLocation
    ${If} $0 != ""
    ${AndIf} $0 != $INSTDIR
    ${AndIf} ${FileExists} "$0\${RECEIPT}"
        !insertmacro Fail "localagent is installed in $0. Choose that folder, or uninstall it first."
    ${EndIf}
    ${DirState} "$INSTDIR" $0
    ${If} $0 = 1
    ${AndIfNot} ${FileExists} "$INSTDIR\${RECEIPT}"
        !insertmacro Fail "$INSTDIR holds other files. Choose a new or empty folder."
    ${EndIf}
    ${GetRoot} "$INSTDIR" $0
    ${DriveSpace} "$0\" "/D=F /S=M" $0
    ${If} $0 != ""
    ${AndIf} $0 < ${NEEDED_MB}
        !insertmacro Fail "localagent needs ${NEEDED_MB} MB, and $0 MB are free. Free some, or choose another drive."
    ${EndIf}
FunctionEnd

Function ClaimFolder
    ${IfNot} ${FileExists} "$INSTDIR\${RECEIPT}"
        StrCpy $0 1
        ${If} ${FileExists} "$INSTDIR\*.*"
            StrCpy $0 ""
        ${EndIf}
        ClearErrors
        CreateDirectory "$INSTDIR"
        WriteINIStr "$INSTDIR\${RECEIPT}" localagent format 1
        WriteINIStr "$INSTDIR\${RECEIPT}" localagent made_folder $0
        ${If} ${Errors}
            !insertmacro Fail "You cannot write in $INSTDIR. Choose a folder of your own."
        ${EndIf}
    ${EndIf}
    ${Do}
        System::Call 'kernel32::GetTickCount() i .r0'
        IntFmt $Runtime "runtime-%08x" $0
    ${LoopWhile} ${FileExists} "$INSTDIR\$Runtime"
FunctionEnd

; Until the receipt names the new version, the earlier one is untouched and the new one can go.
Function .onInstFailed
    ReadINIStr $1 "$INSTDIR\${RECEIPT}" localagent runtime
    ${If} $Runtime != ""
    ${AndIf} $Runtime != $1
        SetOutPath "$TEMP"
        RMDir /r "$INSTDIR\$Runtime"
        ${If} $1 == ""
            !insertmacro RemoveFolder
        ${EndIf}
    ${EndIf}
FunctionEnd

Section
    Call CheckFolder
    Call ClaimFolder
    DetailPrint "Unpacking localagent ${VERSION}."
    SetDetailsPrint textonly
    SetOutPath "$INSTDIR\$Runtime"
    File /r "${TREE}/*"
    SetOutPath "$INSTDIR\$Runtime\setup"
    SetCompress off
    File /r "${BUNDLE}/*"
    SetCompress ${COMPRESS}
    SetOutPath "$INSTDIR"
    SetDetailsPrint both

    !insertmacro Step install
    ${If} $0 != 0
        !insertmacro Fail "Setup failed ($0), and any installed version is unchanged. The cause is in ${LOG}."
    ${EndIf}

    WriteUninstaller "$INSTDIR\uninstall.exe"
    CreateShortcut "$SMPROGRAMS\localagent.lnk" "$INSTDIR\start.exe"
    WriteRegStr HKCU "${ENTRY}" DisplayName localagent
    WriteRegStr HKCU "${ENTRY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${ENTRY}" DisplayIcon "$INSTDIR\start.exe"
    WriteRegStr HKCU "${ENTRY}" InstallLocation "$INSTDIR"
    WriteRegStr HKCU "${ENTRY}" UninstallString '"$INSTDIR\uninstall.exe"'
    WriteRegStr HKCU "${ENTRY}" QuietUninstallString '"$INSTDIR\uninstall.exe" /S'
    WriteRegDWORD HKCU "${ENTRY}" EstimatedSize ${INSTALLED_KB}
    WriteRegDWORD HKCU "${ENTRY}" NoModify 1
    WriteRegDWORD HKCU "${ENTRY}" NoRepair 1
    !insertmacro AnnouncePath
    !insertmacro Step doctor
SectionEnd

Section /o "un.My models, history, settings and keys" DataSection
    StrCpy $Purge "--purge"
SectionEnd

Section "un.The program"
    SectionIn RO
    ReadINIStr $Runtime "$INSTDIR\${RECEIPT}" localagent runtime
    StrCpy $0 $Runtime 8
    StrLen $1 $Runtime
    ${If} $0 != "runtime-"
    ${OrIf} $1 != 16
        !insertmacro Fail "$INSTDIR is not an install folder, so nothing was removed. Run setup again."
    ${EndIf}
    SetOutPath "$TEMP"
    !insertmacro Step "uninstall $Purge"
    ${If} $0 == ${REFUSED}
        !insertmacro Fail "localagent is still installed. The cause is in ${LOG}."
    ${ElseIf} $0 != 0
        ${If} $Purge != ""
            !insertmacro Fail "The program is damaged and cannot remove your data. Run setup again first."
        ${EndIf}
        DetailPrint "The program is damaged. Take $INSTDIR\bin out of your PATH yourself."
    ${EndIf}

    SetDetailsPrint textonly
    RMDir /r "$INSTDIR\$Runtime"
    Delete "$SMPROGRAMS\localagent.lnk"
    Delete "$INSTDIR\bin\localagent.exe"
    Delete "$INSTDIR\start.exe"
    Delete "$INSTDIR\uninstall.exe"
    !insertmacro RemoveFolder
    DeleteRegKey HKCU "${ENTRY}"
    !insertmacro AnnouncePath
SectionEnd

Function un.onInit
    !insertmacro Begin
    ${GetParameters} $0
    ClearErrors
    ${GetOptions} $0 /PURGE $1
    ${IfNot} ${Errors}
        !insertmacro SelectSection ${DataSection}
    ${EndIf}
FunctionEnd
